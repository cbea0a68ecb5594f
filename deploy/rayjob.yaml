# A sweep on KubeRay, with GPU workers that scale from zero and a bucket for a disk.
# Name your image and your bucket below, and put the sweep file and its data in the bucket. Then:
#   kubectl create secret generic diffsweep --from-literal=HF_TOKEN=... \
#     --from-literal=AWS_ACCESS_KEY_ID=... --from-literal=AWS_SECRET_ACCESS_KEY=...
#   kubectl apply --filename deploy/rayjob.yaml
apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: diffsweep
spec:
  entrypoint: diffsweep run s3://my-bucket/dog.yaml --results s3://my-bucket/results
  shutdownAfterJobFinishes: true
  backoffLimit: 2  # the same command carries a sweep on
  rayClusterSpec:
    rayVersion: 2.61.0
    enableInTreeAutoscaling: true
    headGroupSpec:
      rayStartParams:
        num-cpus: "0"  # keeps trials off the head
      template:
        spec:
          containers:
            - name: head
              image: registry.example.com/diffsweep
              envFrom:
                - secretRef:
                    name: diffsweep  # the driver hands these to the workers
              resources:
                requests: {cpu: "4", memory: 16Gi}
                limits: {cpu: "4", memory: 16Gi}
    workerGroupSpecs:
      - groupName: gpu
        replicas: 0
        minReplicas: 0
        maxReplicas: 4
        rayStartParams: {}
        template:
          spec:
            containers:
              - name: worker
                image: registry.example.com/diffsweep
                resources:
                  requests: {cpu: "4", memory: 32Gi, nvidia.com/gpu: "1"}
                  limits: {cpu: "4", memory: 32Gi, nvidia.com/gpu: "1"}
