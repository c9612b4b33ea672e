"""Generated workflows, run on the real engine with a simulated clock, broker and database."""
