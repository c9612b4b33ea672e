"""What the tracker's workers share. `admin`, `collector` and `senders` are the public parts."""
