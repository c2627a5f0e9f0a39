"""What tests of several jobs share."""
