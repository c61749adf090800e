kind: dpone.flow.v1
authoring: {mode: folder, source: pipelines/events/pipeline.yaml}
metadata: {id: events}
fragments: [steps/load.yaml]
