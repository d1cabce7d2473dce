module github.com/unstick/unstick

go 1.24.0

// These are the versions of Kubernetes 1.30.0, so that importing the library upgrades nothing in a driver.
require (
	github.com/spf13/cobra v1.7.0
	github.com/stretchr/testify v1.8.4
	golang.org/x/sys v0.18.0
	golang.org/x/text v0.14.0
	gopkg.in/yaml.v3 v3.0.1
	k8s.io/apimachinery v0.30.0
	k8s.io/klog/v2 v2.120.1
	k8s.io/mount-utils v0.30.0
	k8s.io/utils v0.0.0-20230726121419-3b25d923346b
)

require (
	github.com/davecgh/go-spew v1.1.1 // indirect
	github.com/go-logr/logr v1.4.1 // indirect
	github.com/inconshreveable/mousetrap v1.1.0 // indirect
	github.com/kr/text v0.2.0 // indirect
	github.com/moby/sys/mountinfo v0.6.2 // indirect
	github.com/pmezard/go-difflib v1.0.0 // indirect
	github.com/rogpeppe/go-internal v1.10.0
	github.com/spf13/pflag v1.0.5 // indirect
)
