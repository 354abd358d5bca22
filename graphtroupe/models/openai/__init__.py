"""OpenAI, and the services that copy its API."""
