apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
cgroupDriver: @DRIVER@
containerRuntimeEndpoint: unix:///run/containerd/containerd.sock
runtimeRequestTimeout: 10m
tlsCertFile: kubelet.crt
tlsPrivateKeyFile: kubelet.key
authentication:
  x509:
    clientCAFile: ca.crt
makeIPTablesUtilChains: false
# There is no registry to fetch an image from again.
imageGCHighThresholdPercent: 100
# A container that tests kill again and again must come back at once.
@SINCE_1_32@featureGates: {KubeletCrashLoopBackOffMax: true}
@SINCE_1_32@crashLoopBackOff: {maxContainerRestartPeriod: 1s}
