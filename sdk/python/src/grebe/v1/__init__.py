"""Messages generated from proto/grebe/v1."""
