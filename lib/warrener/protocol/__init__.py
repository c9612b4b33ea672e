"""What travels between processes: messages, headers, payloads, outcomes and queue names."""
