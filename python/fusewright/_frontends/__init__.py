"""The front ends: Dynamo, export and typed signatures. None imports another."""
