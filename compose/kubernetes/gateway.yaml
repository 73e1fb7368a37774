# Two workers on a RabbitMQ and a PostgreSQL that you already run. See docs/deployment.md.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: gateway
spec:
  replicas: 2
  selector:
    matchLabels: {app: gateway}
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  template:
    metadata:
      labels: {app: gateway}
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "8080"
    spec:
      terminationGracePeriodSeconds: 45  # longer than the drain
      automountServiceAccountToken: false
      enableServiceLinks: false  # or the Service below would add GATEWAY_* variables of its own
      securityContext:
        runAsNonRoot: true
        fsGroup: 10001
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: gateway
          image: registry.example/my-gateway:1  # compose/Dockerfile's image, with your project in /project
          args: [run, --listen, "0.0.0.0:8080", --drain-timeout, 30s]
          env:
            - {name: GATEWAY_AMQP_URL_FILE, value: /run/secrets/gateway/amqp_url}
            - {name: GATEWAY_DATABASE_URL_FILE, value: /run/secrets/gateway/database_url}
            - {name: GATEWAY_OPERATOR_TOKEN_FILE, value: /run/secrets/gateway/operator_token}
          envFrom:
            - configMapRef: {name: gateway, optional: true}  # the variables that your routes name
          ports:
            - {name: http, containerPort: 8080}
          # /livez stays 200 while RabbitMQ or PostgreSQL is away: a restart would not bring them back.
          startupProbe:
            httpGet: {path: /livez, port: http}
            periodSeconds: 2
            failureThreshold: 30
          livenessProbe:
            httpGet: {path: /livez, port: http}
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            timeoutSeconds: 5
          resources:
            requests: {cpu: 250m, memory: 192Mi}
            limits: {memory: 768Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: secrets, mountPath: /run/secrets/gateway, readOnly: true}
            - {name: tmp, mountPath: /tmp}
            - {name: state, mountPath: /var/lib/gateway}
      volumes:
        - name: secrets
          secret: {secretName: gateway, defaultMode: 288}  # 0440
        - name: tmp
          emptyDir: {}
        - name: state
          emptyDir: {}
---
apiVersion: v1
kind: Service
metadata:
  name: gateway
spec:
  selector: {app: gateway}
  publishNotReadyAddresses: true  # the console is wanted most while RabbitMQ is away
  ports:
    - {name: http, port: 8080, targetPort: http}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: gateway
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {app: gateway}
