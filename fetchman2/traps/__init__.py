"""The guard against crawler traps: a hook that stops following links which bring nothing new."""
