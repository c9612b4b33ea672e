"""The stages that a delivery passes before its handler is called."""
