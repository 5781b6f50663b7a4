{{- if eq .Values.layout "service" }}
{{- $server := .Values.server }}
{{- $service := .Values.service }}
{{- $authenticates := or $service.tokenSecret $service.mutualTls }}
{{- if and (not $service.tlsSecret) $authenticates }}
{{- fail "service.tlsSecret is empty; a token and mutual TLS need it" }}
{{- end }}
{{- if not (or $authenticates $service.insecure) }}
{{- fail "anyone could use this service; give service.tlsSecret with service.tokenSecret or service.mutualTls, or set service.insecure" }}
{{- end }}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "outboard.metadata" . | nindent 2 }}
spec:
  {{- if not $service.autoscaling.enabled }}
  replicas: {{ $service.replicas }}
  {{- end }}
  {{- /* A surge would wait for a GPU that may not exist. */}}
  strategy:
    rollingUpdate: {maxSurge: {{ ternary 0 1 $server.gpu }}, maxUnavailable: {{ $service.maxUnavailable }}}
  selector:
    matchLabels:
      {{- include "outboard.labels" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "outboard.labels" . | nindent 8 }}
    spec:
      {{- include "outboard.pod" . | nindent 6 }}
      terminationGracePeriodSeconds: {{ add $server.drainSeconds 5 }}
      containers:
        - {{ include "outboard.server" . | nindent 10 | trim }}
            - {{ printf "--listen=%s:%v" $server.bindAddress $server.ports.grpc | quote }}
            - --max-connection-age=60s
            {{- if $service.tlsSecret }}
            - --tls-cert=/etc/outboard/tls/tls.crt
            - --tls-key=/etc/outboard/tls/tls.key
            {{- end }}
            {{- if $service.mutualTls }}
            - --tls-client-ca=/etc/outboard/tls/ca.crt
            {{- end }}
            {{- if $service.tokenSecret }}
            - --token-file=/etc/outboard/token/token
            {{- end }}
            {{- if $service.insecure }}
            - --insecure
            {{- end }}
          ports:
            - {name: grpc, containerPort: {{ $server.ports.grpc }}}
            - {name: metrics, containerPort: {{ $server.ports.metrics }}}
          resources:
            requests: {cpu: {{ $server.cpus }}}
            limits:
              memory: {{ $server.memoryGiB }}Gi
              {{- if $server.gpu }}
              nvidia.com/gpu: 1
              {{- end }}
          volumeMounts:
            {{- range $name, $secret := dict "tls" $service.tlsSecret "token" $service.tokenSecret }}
            {{- if $secret }}
            - {name: {{ $name }}, mountPath: /etc/outboard/{{ $name }}, readOnly: true}
            {{- end }}
            {{- end }}
      volumes:
        {{- range $name, $secret := dict "tls" $service.tlsSecret "token" $service.tokenSecret }}
        {{- if $secret }}
        - {name: {{ $name }}, secret: {secretName: {{ quote $secret }}}}
        {{- end }}
        {{- end }}
---
# Headless, so that clients see every pod and take turns themselves.
apiVersion: v1
kind: Service
metadata:
  {{- include "outboard.metadata" . | nindent 2 }}
spec:
  clusterIP: None
  selector:
    {{- include "outboard.labels" . | nindent 4 }}
  ports:
    - {name: grpc, port: {{ $server.ports.grpc }}, appProtocol: grpc}
    - {name: metrics, port: {{ $server.ports.metrics }}}
{{- end }}
