"""`topologist rollout`."""
