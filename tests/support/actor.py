from trunkline.model.audit.records import Actor

TESTER = Actor("key:tester", "127.0.0.1", "test")
