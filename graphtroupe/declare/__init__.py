"""What you declare: blocks, their options, templates, schemas and tools. Nothing here runs a model."""
