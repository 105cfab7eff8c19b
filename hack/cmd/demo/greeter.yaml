# The custom resource comes before its definition on purpose.
apiVersion: demo.example.com/v1
kind: Greeting
metadata:
  name: hello
  namespace: greeter
spec:
  text: Hello, fleet
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: greetings.demo.example.com
spec:
  group: demo.example.com
  names: {kind: Greeting, plural: greetings}
  scope: Namespaced
  versions:
    - name: v1
      served: true
      storage: true
      schema:
        openAPIV3Schema:
          type: object
          properties:
            spec:
              type: object
              properties:
                text: {type: string}
---
apiVersion: v1
kind: Namespace
metadata:
  name: greeter
