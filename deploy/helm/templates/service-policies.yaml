{{- if eq .Values.layout "service" }}
{{- $service := .Values.service }}
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  {{- include "outboard.metadata" . | nindent 2 }}
spec:
  maxUnavailable: {{ $service.maxUnavailable }}
  selector:
    matchLabels:
      {{- include "outboard.labels" . | nindent 6 }}
{{- if $service.autoscaling.enabled }}
---
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  {{- include "outboard.metadata" . | nindent 2 }}
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: {{ quote .Release.Name }}}
  minReplicas: {{ $service.replicas }}
  maxReplicas: {{ $service.autoscaling.maxReplicas }}
  metrics:
    - type: Pods
      pods:
        metric: {name: outboard_queue_seconds_per_call}
        target: {type: AverageValue, averageValue: {{ $service.autoscaling.queueMilliseconds }}m}
{{- end }}
{{- if $service.serviceMonitor.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  {{- include "outboard.metadata" . | nindent 2 }}
    {{- with $service.serviceMonitor.labels }}
    {{- toYaml . | nindent 4 }}
    {{- end }}
spec:
  jobLabel: app.kubernetes.io/name
  selector:
    matchLabels:
      {{- include "outboard.labels" . | nindent 6 }}
  endpoints:
    - {port: metrics, interval: 15s}
{{- end }}
{{- if $service.networkPolicy.enabled }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "outboard.metadata" . | nindent 2 }}
spec:
  podSelector:
    matchLabels:
      {{- include "outboard.labels" . | nindent 6 }}
  policyTypes: [Ingress, Egress]
  ingress:
    - from: {{ toJson $service.networkPolicy.clients }}
      ports: [{port: grpc}]
    - from: {{ toJson $service.networkPolicy.monitoring }}
      ports: [{port: metrics}]
{{- end }}
{{- end }}
