"""Shows results to people, as sentences, tables, figures and an HTML page."""
