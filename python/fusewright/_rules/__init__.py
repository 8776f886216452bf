"""Users' rewrite rules: checking them, and tracing them for the compiler's matcher."""
