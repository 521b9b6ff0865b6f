"""What a user subclasses, and the helpers that its callbacks use."""
