"""Gemini, on the Developer API or Vertex AI."""
