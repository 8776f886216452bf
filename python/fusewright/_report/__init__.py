"""What `explain` returns, and its forms: text, a web page and a trace."""
