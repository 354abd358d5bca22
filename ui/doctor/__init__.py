"""What `graphtroupe doctor` looks at: the settings, the model, and the services of the tools."""
