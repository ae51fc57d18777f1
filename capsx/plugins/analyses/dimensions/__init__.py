"""What each dimension of a class capsule encodes."""
