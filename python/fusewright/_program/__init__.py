"""`Program`: a compiled graph that is called without Dynamo, and saving it."""
