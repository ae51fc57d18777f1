"""What excites each type of capsule."""
