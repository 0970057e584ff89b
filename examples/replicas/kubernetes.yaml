# Two replicas behind nginx, on a PostgreSQL of yours. Apply it through kustomization.yaml; docs/install.md has the two secrets.
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: patchbay
spec:
  replicas: 2 # each more needs a Service below, and its lines in nginx.conf
  serviceName: patchbay-replicas
  podManagementPolicy: Parallel
  selector:
    matchLabels: { app: patchbay }
  template:
    metadata:
      labels: { app: patchbay }
    spec:
      terminationGracePeriodSeconds: 40 # above --drain-timeout
      automountServiceAccountToken: false # stdio servers could read it
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        fsGroupChangePolicy: OnRootMismatch # else each start would open the data folder to the group
        seccompProfile: { type: RuntimeDefault }
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: { app: patchbay }
      containers:
        - name: patchbay
          image: patchbay
          args: [serve, --listen, ":7433", --public-url, $(PUBLIC_URL), --log-format, json]
          env:
            - name: PUBLIC_URL
              valueFrom:
                configMapKeyRef: { name: patchbay, key: PUBLIC_URL }
            - name: PATCHBAY_DATABASE
              valueFrom:
                secretKeyRef: { name: patchbay, key: PATCHBAY_DATABASE }
            - name: PATCHBAY_KEY
              valueFrom:
                secretKeyRef: { name: patchbay, key: PATCHBAY_KEY }
            - name: PATCHBAY_ADMIN_TOKEN
              valueFrom:
                secretKeyRef: { name: patchbay, key: PATCHBAY_ADMIN_TOKEN }
          ports:
            - { name: http, containerPort: 7433 }
          startupProbe: # a migration may take a while
            httpGet: { path: /healthz, port: http }
            periodSeconds: 2
            failureThreshold: 150
          livenessProbe:
            httpGet: { path: /healthz, port: http }
            timeoutSeconds: 5
          readinessProbe:
            httpGet: { path: /readyz, port: http }
            periodSeconds: 2
          resources:
            requests: { cpu: 250m, memory: 256Mi } # add what your stdio servers need
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: data, mountPath: /var/lib/patchbay }
            - { name: home, mountPath: /home/patchbay }
            - { name: tmp, mountPath: /tmp }
      volumes:
        - { name: home, emptyDir: {} }
        - { name: tmp, emptyDir: {} }
  # The journal outlives the pod. With an emptyDir in its place, add --audit-sync.
  volumeClaimTemplates:
    - metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: { storage: 10Gi }
---
apiVersion: v1
kind: Service
metadata:
  name: patchbay-replicas
spec:
  clusterIP: None
  selector: { app: patchbay }
  ports: [{ name: http, port: 7433 }]
---
# A Service for each replica gives nginx an address that outlasts the pod, and that leads nowhere while it is unready.
apiVersion: v1
kind: Service
metadata:
  name: patchbay-0
spec:
  selector: { statefulset.kubernetes.io/pod-name: patchbay-0 }
  ports: [{ name: http, port: 7433 }]
---
apiVersion: v1
kind: Service
metadata:
  name: patchbay-1
spec:
  selector: { statefulset.kubernetes.io/pod-name: patchbay-1 }
  ports: [{ name: http, port: 7433 }]
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: patchbay
spec:
  maxUnavailable: 1
  selector:
    matchLabels: { app: patchbay }
---
# The replicas speak plain HTTP. Add your scraper here.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: patchbay
spec:
  podSelector:
    matchLabels: { app: patchbay }
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector:
            matchLabels: { app: patchbay-proxy }
      ports: [{ port: 7433 }]
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: patchbay-proxy
spec:
  replicas: 2
  selector:
    matchLabels: { app: patchbay-proxy }
  template:
    metadata:
      labels: { app: patchbay-proxy }
    spec:
      terminationGracePeriodSeconds: 40
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 101
        runAsGroup: 101
        fsGroup: 101
        seccompProfile: { type: RuntimeDefault }
      containers:
        - name: nginx
          image: nginx:stable
          command: [nginx, -e, stderr, -c, /etc/patchbay/nginx.conf, -g, "daemon off;"]
          ports:
            - { name: https, containerPort: 8443 }
          readinessProbe:
            tcpSocket: { port: https }
          lifecycle:
            preStop: # until the Service has stopped sending to it
              exec: { command: [sleep, "5"] }
          resources:
            requests: { cpu: 100m, memory: 64Mi }
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: settings, mountPath: /etc/patchbay }
            - { name: tls, mountPath: /etc/tls }
            - { name: tmp, mountPath: /tmp }
      volumes:
        - { name: settings, configMap: { name: patchbay-proxy } }
        - { name: tls, secret: { secretName: patchbay-tls, defaultMode: 288 } } # 0440
        - { name: tmp, emptyDir: {} }
---
# Make it a LoadBalancer to let in clients from outside the cluster.
apiVersion: v1
kind: Service
metadata:
  name: patchbay
spec:
  selector: { app: patchbay-proxy }
  ports: [{ name: https, port: 443, targetPort: https }]
