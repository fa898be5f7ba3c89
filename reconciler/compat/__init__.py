"""Does what Cluster API's Go libraries do: templates, schemas, YAML and JSON patch."""
