{%- from 'saltern/states.jinja' import s, directory, text with context %}
ordering: requisites

{{ directory('/etc/kubernetes/pki/etcd') }}
{{ text('/etc/kubernetes/pki/etcd/ca.crt', s.public.etcd_ca) }}
