"""Records what a release of topologist stores and exposes, so that later ones can be tested against it."""
