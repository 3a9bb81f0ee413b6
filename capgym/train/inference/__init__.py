"""This package loads a Hugging Face model and serves it to episodes as a chat model."""
