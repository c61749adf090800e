schema: dpone.project.v1
airflow: {enabled: true}
vars: {layer: raw}
pipeline_paths: [manifests]
recipes:
  - path: recipes/copy.yaml
    version: 1.0.0
    sha256: 52b8feb7bf44670835597fd489e0583cb3e92620b3223e901540d95dcb3b5460
sql: {macros: macros, join_use_nulls: true}
