apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [kubernetes.yaml]
images:
  - name: patchbay
    newName: patchbay # where you have pushed the image of examples/Dockerfile
    newTag: latest
configMapGenerator:
  - name: patchbay
    literals: ["PUBLIC_URL=https://patchbay.example.com"]
  - name: patchbay-proxy
    files: [nginx.conf]
