tests:
  - name: every machine boots the image
    variables: {image: ubuntu-26.04}
    expect:
      - {role: ControlPlane/infrastructure, path: spec.template.spec.image, equals: ubuntu-26.04}
      - {role: MachineDeployment/general/infrastructure, path: spec.template.spec.image, equals: ubuntu-26.04}

  - name: only Ubuntu is allowed
    variables: {image: debian-13}
    expect:
      - error: variable image

  - name: a proxy reaches the workers
    variables: {proxy: "http://proxy.example.com:3128"}
    expect:
      - role: MachineDeployment/general/bootstrap
        path: spec.template.spec.files[0].content
        equals: HTTPS_PROXY=http://proxy.example.com:3128

  - name: a new label replaces nothing
    edit:
      cluster:
        spec: {topology: {controlPlane: {metadata: {labels: {team: platform}}}}}
    expect:
      - impact: in place

  - name: a proxy replaces the workers alone
    edit:
      variables: {proxy: "http://proxy.example.com:3128"}
    expect:
      - {role: MachineDeployment/general/bootstrap, impact: replaces machines}
      - machines: {replaced: 1}
