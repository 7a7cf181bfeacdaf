{%- set s = pillar.saltern -%}
apiVersion: v1
kind: ConfigMap
metadata: {name: cluster-info, namespace: kube-public}
data:
  # Tools look for the one cluster that has no name.
  kubeconfig: |
    apiVersion: v1
    kind: Config
    clusters:
    - cluster:
        certificate-authority-data: {{ s.public.kubernetes_ca | base64_encode }}
        server: {{ s.fleet.api_url }}
      name: ""
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: 'saltern:cluster-info', namespace: kube-public}
rules:
  - {apiGroups: [''], resources: [configmaps], resourceNames: [cluster-info], verbs: [get]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: 'saltern:cluster-info', namespace: kube-public}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: 'saltern:cluster-info'}
subjects:
  - {apiGroup: rbac.authorization.k8s.io, kind: User, name: 'system:anonymous'}
  - {apiGroup: rbac.authorization.k8s.io, kind: Group, name: 'system:authenticated'}
