// Package agentpod passes the node agent's settings to the unstick command, when that is run in the agent's pod.
//
// A process that kubectl exec starts has the container's environment and files, but not the agent's flags. So the
// agent writes them to a file that a variable names. The two programs come in one image, so the file is no stored format.
package agentpod

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"time"
)

// Variable names the file. Whoever can write there decides which API server the command believes, so there is no
// default path: the chart sets it to a place that only the agent's pod has.
const Variable = "UNSTICK_AGENT_SETTINGS"

// Settings are those of the agent's flags that the command needs too. They hold no secret and no pod.
type Settings struct {
	// Root is the kubelet's root. Empty means the running kubelet's.
	Root         string
	PodLogs      string
	ProbeTimeout time.Duration
	// Node is the node's name, Server the API server's URL, and Credentials the container's directory of token and ca.crt.
	Node, Server, Credentials string
}

// InPod reports whether this process was started in the agent's container.
func InPod() bool { return os.Getenv(Variable) != "" }

// Publish writes the settings, if this is the agent's container. Call it before entering the kubelet's mount namespace.
// It unsets Variable, since the path means another file there.
func Publish(settings Settings) error {
	if !InPod() {
		return nil
	}
	text, err := json.Marshal(settings)
	if err == nil {
		err = os.WriteFile(os.Getenv(Variable), text, 0o600)
	}
	if err = errors.Join(err, os.Unsetenv(Variable)); err != nil {
		return fmt.Errorf("write the settings for the unstick command: %w", err)
	}
	return nil
}

// Read returns what the agent has published.
func Read() (Settings, error) {
	var settings Settings
	text, err := os.ReadFile(os.Getenv(Variable))
	if err == nil {
		err = json.Unmarshal(text, &settings)
	}
	if err != nil {
		return Settings{}, fmt.Errorf("read the agent's settings: %w", err)
	}
	return settings, nil
}
