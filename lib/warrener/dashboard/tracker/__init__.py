"""The error tracker's pages."""
