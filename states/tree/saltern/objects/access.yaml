# For kubectl logs and exec.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: 'saltern:apiserver-to-kubelet'}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: 'system:kubelet-api-admin'}
subjects:
  - {apiGroup: rbac.authorization.k8s.io, kind: User, name: kube-apiserver-kubelet-client}
{%- if pillar.saltern.api.vips %}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: 'saltern:vip', namespace: kube-system}
rules:
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [saltern-vip], verbs: [get, update, patch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: 'saltern:vip', namespace: kube-system}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: 'saltern:vip'}
subjects:
  - {apiGroup: rbac.authorization.k8s.io, kind: User, name: 'saltern:vip'}
{%- endif %}
