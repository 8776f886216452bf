"""Saved language models beside llama.cpp: size, speed and divergence from float32."""
