{%- set s = pillar.saltern %}
ordering: requisites

{#- `rules` has a list of [group, resources, verbs]. #}
{%- macro grant(name, kind, subject, rules) %}
  kubernetes.applied:
    - dataset:
      - apiVersion: rbac.authorization.k8s.io/v1
        kind: ClusterRole
        metadata: {name: 'saltern:{{ name }}'}
        rules:
          {%- for group, resources, verbs in rules %}
          - {apiGroups: ['{{ group }}'], resources: [{{ resources }}], verbs: [{{ verbs }}]}
          {%- endfor %}
      - apiVersion: rbac.authorization.k8s.io/v1
        kind: ClusterRoleBinding
        metadata: {name: 'saltern:{{ name }}'}
        roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: 'saltern:{{ name }}'}
        subjects:
          - {apiGroup: rbac.authorization.k8s.io, kind: {{ kind }}, name: '{{ subject }}'}
{%- endmacro %}

saltern-addons has the cluster's settings:
  kubernetes.applied:
    - dataset:
      - apiVersion: v1
        kind: ConfigMap
        metadata: {name: saltern-addons, namespace: kube-system}
        data:
          policy: '{{ s.networks.policy | json }}'
          loadBalancers: {{ s.networks.load_balancers | join(' ') | json }}
      - apiVersion: rbac.authorization.k8s.io/v1
        kind: Role
        metadata: {name: 'saltern:addons-settings', namespace: kube-system}
        rules:
          - {apiGroups: [''], resources: [configmaps], resourceNames: [saltern-addons], verbs: [list, watch]}
      - apiVersion: rbac.authorization.k8s.io/v1
        kind: RoleBinding
        metadata: {name: 'saltern:addons-settings', namespace: kube-system}
        roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: 'saltern:addons-settings'}
        subjects:
          - {apiGroup: rbac.authorization.k8s.io, kind: Group, name: 'system:nodes'}
          - {apiGroup: rbac.authorization.k8s.io, kind: User, name: 'saltern:addons'}

{%- if s.networks.policy %}

# Nodes begin to enforce once they may read these.
Nodes enforce NetworkPolicy:
  {{- grant('network-policy', 'Group', 'system:nodes', [
    ['', 'namespaces, pods', 'list, watch'],
    ['networking.k8s.io', 'networkpolicies', 'list, watch'],
  ]) }}
{%- endif %}

{%- if s.networks.load_balancers %}

Nodes see which of them has a Service's pods:
  {{- grant('load-balancers', 'Group', 'system:nodes', [['discovery.k8s.io', 'endpointslices', 'list, watch']]) }}
{%- endif %}

{%- if s.volumes.enabled %}

Nodes see which volumes to make:
  {{- grant('local-volumes', 'Group', 'system:nodes', [['', 'persistentvolumeclaims, persistentvolumes', 'list, watch']]) }}

# saltern-addons marks it as the default, while no other class is.
Claims get local volumes:
  kubernetes.applied:
    - dataset:
        apiVersion: storage.k8s.io/v1
        kind: StorageClass
        metadata: {name: saltern-local}
        provisioner: saltern.io/local
        volumeBindingMode: WaitForFirstConsumer
        reclaimPolicy: Delete
{%- endif %}

The control plane gives out addresses and volumes:
  {{- grant('addons', 'User', 'saltern:addons', [
    ['', 'nodes, services', 'list, watch'],
    ['', 'services/status', 'patch'],
    ['', 'persistentvolumeclaims', 'list, watch, patch'],
    ['', 'persistentvolumes', 'list, watch, create, delete'],
    ['', 'events', 'create'],
    ['storage.k8s.io', 'storageclasses', 'list, watch, patch'],
  ]) }}
      - apiVersion: rbac.authorization.k8s.io/v1
        kind: Role
        metadata: {name: 'saltern:addons', namespace: kube-system}
        rules:
          - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create]}
          - {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [saltern-addons], verbs: [get, delete]}
      - apiVersion: rbac.authorization.k8s.io/v1
        kind: RoleBinding
        metadata: {name: 'saltern:addons', namespace: kube-system}
        roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: 'saltern:addons'}
        subjects:
          - {apiGroup: rbac.authorization.k8s.io, kind: User, name: 'saltern:addons'}
