"""What runs around a model on the device: preparing images and audio, decoding results."""
