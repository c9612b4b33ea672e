"""What a running worker tells operators, and the commands that it takes from them."""
