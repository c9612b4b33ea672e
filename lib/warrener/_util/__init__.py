"""Helpers for asyncio and typing. They import nothing else of Warrener's."""
