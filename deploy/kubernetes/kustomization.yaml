# docs/deploying.md has the commands that make the namespace and its secret. `kubectl delete -k` leaves both, and the volumes.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: daphnis
resources:
  - zookeeper.yaml
  - postgres.yaml
  - server.yaml
  - executor.yaml
  - network-policies.yaml
images:
  # Where you have pushed the image of deploy/Dockerfile.
  - name: daphnis
    newName: daphnis
    newTag: 0.2.0
configMapGenerator:
  # For servers and executors alike. A change restarts them, one at a time.
  - name: fleet
    literals:
      - DAPHNIS_ZOOKEEPER=zookeeper-0.zookeeper:2281,zookeeper-1.zookeeper:2281,zookeeper-2.zookeeper:2281
      - DAPHNIS_ZOOKEEPER_CA=/etc/daphnis/ca.crt
      - DAPHNIS_CA_FILE=/etc/daphnis/ca.crt
      - DAPHNIS_LOG_FORMAT=json
