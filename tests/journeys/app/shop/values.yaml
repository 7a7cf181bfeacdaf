image: shop:1
greeting: hello
password: ''
replicas: 1
