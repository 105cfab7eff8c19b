package node

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/tether/tether/hack/internal/plane"
	"github.com/tether/tether/hack/internal/process"
)

const (
	// restartDelay and maxRestarts let a Pod outwait the Lease of a manager that has just stopped, and no more.
	restartDelay = 5 * time.Second
	maxRestarts  = 12
	// webhookCertDir is where stock and the companion look by default.
	webhookCertDir = "/tmp/k8s-webhook-server/serving-certs"
)

type pod struct {
	*process.Process
	namespace string
	template  corev1.PodTemplateSpec
	startedAt time.Time
	restarts  int
	// ports has the one on loopback for each named port of the container.
	ports   map[string]int
	isReady bool
}

func (n *Node) syncDeployments(ctx context.Context) error {
	deployments, err := n.kube.AppsV1().Deployments(metav1.NamespaceAll).List(ctx, metav1.ListOptions{})
	if err != nil {
		return err
	}
	for uid := range n.pods {
		if !slices.ContainsFunc(deployments.Items, func(d appsv1.Deployment) bool { return d.UID == uid }) {
			if err := n.stopPods(uid); err != nil {
				return err
			}
		}
	}
	for _, deployment := range deployments.Items {
		if err := n.syncDeployment(ctx, &deployment); err != nil {
			return fmt.Errorf("the Deployment %s: %w", deployment.Name, err)
		}
	}
	return nil
}

// stopPods fails unless each Pod ends cleanly, which is also how the race detector reports.
func (n *Node) stopPods(deployment types.UID) (err error) {
	pods := n.pods[deployment]
	n.setPods(deployment, nil)
	for _, p := range pods {
		if !p.Exited() {
			err = errors.Join(err, p.Stop())
		}
	}
	return err
}

func (n *Node) setPods(deployment types.UID, pods []*pod) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.pods[deployment] = pods
}

// syncDeployment replaces all Pods at once when the Deployment changes.
func (n *Node) syncDeployment(ctx context.Context, deployment *appsv1.Deployment) error {
	want := int(*deployment.Spec.Replicas)
	if pods := n.pods[deployment.UID]; len(pods) > want || len(pods) > 0 && !equality.Semantic.DeepEqual(pods[0].template, deployment.Spec.Template) {
		if err := n.stopPods(deployment.UID); err != nil {
			return err
		}
	}
	status := appsv1.DeploymentStatus{ObservedGeneration: deployment.Generation, Replicas: int32(want), UpdatedReplicas: int32(want)}
	for i := range want {
		p, err := n.ensurePod(ctx, deployment, i)
		if err != nil {
			return err
		}
		isReady := p.probe(ctx)
		n.mu.Lock()
		p.isReady = isReady
		n.mu.Unlock()
		if isReady {
			status.ReadyReplicas++
			status.AvailableReplicas++
		}
	}
	if status.AvailableReplicas == status.Replicas {
		status.Conditions = []appsv1.DeploymentCondition{{Type: appsv1.DeploymentAvailable, Status: corev1.ConditionTrue}}
	}
	if equality.Semantic.DeepEqual(status, deployment.Status) {
		return nil
	}
	deployment.Status = status
	_, err := n.kube.AppsV1().Deployments(deployment.Namespace).UpdateStatus(ctx, deployment, metav1.UpdateOptions{})
	return err
}

// ensurePod starts one replica, or starts it again if it has ended.
func (n *Node) ensurePod(ctx context.Context, deployment *appsv1.Deployment, replica int) (*pod, error) {
	pods, restarts := slices.Clone(n.pods[deployment.UID]), 0
	if replica < len(pods) {
		switch p := pods[replica]; {
		case !p.Exited() || time.Since(p.startedAt) < restartDelay:
			return p, nil
		case p.restarts == maxRestarts:
			return nil, fmt.Errorf("its Pod keeps ending; %s ends with:\n%s", p.LogPath(), p.Tail())
		default:
			restarts = p.restarts + 1
		}
	} else {
		pods = append(pods, nil)
	}
	p, err := n.startPod(ctx, deployment)
	if err != nil {
		return nil, err
	}
	p.restarts, pods[replica] = restarts, p
	n.setPods(deployment.UID, pods)
	return p, nil
}

// startPod adds to the container's arguments only what takes the place of a Pod's own network and files.
func (n *Node) startPod(ctx context.Context, deployment *appsv1.Deployment) (*pod, error) {
	spec := deployment.Spec.Template.Spec
	container := spec.Containers[0]
	image, isKnown := n.images[container.Image]
	if !isKnown || len(container.Command) > 0 && !slices.Equal(container.Command, []string{image.Entrypoint}) {
		return nil, fmt.Errorf("there is no image %s with the command %v", container.Image, container.Command)
	}
	token, err := n.plane.TokenOf(ctx, deployment.Namespace, spec.ServiceAccountName)
	if err != nil {
		return nil, err
	}
	n.started++
	dir := filepath.Join(n.plane.Dir(), fmt.Sprintf("%s-%d", deployment.Name, n.started))
	kubeconfig := filepath.Join(dir, "kubeconfig")
	if err := errors.Join(os.MkdirAll(dir, 0o700), os.WriteFile(kubeconfig, n.plane.KubeconfigWith(token), 0o600)); err != nil {
		return nil, err
	}
	p := &pod{namespace: deployment.Namespace, template: deployment.Spec.Template, startedAt: time.Now(), ports: map[string]int{}}
	portArgs, err := p.assignPorts(ctx)
	if err != nil {
		return nil, err
	}
	args := slices.Concat(container.Args, portArgs, []string{"--kubeconfig=" + kubeconfig})
	if image.LeaseNamespaceFlag != "" {
		args = append(args, image.LeaseNamespaceFlag+"="+p.namespace)
	}
	if at := slices.IndexFunc(container.VolumeMounts, func(m corev1.VolumeMount) bool { return m.MountPath == webhookCertDir }); at >= 0 {
		if err := n.mountSecret(ctx, p, container.VolumeMounts[at].Name, dir); err != nil {
			return nil, err
		}
		args = append(args, "--webhook-cert-dir="+dir)
	}

	cmd := exec.Command(image.Binary, args...) //nolint:noctx // It runs until it is stopped.
	cmd.Env = []string{}
	for _, variable := range container.Env {
		if from := variable.ValueFrom; from != nil && from.FieldRef != nil && from.FieldRef.FieldPath == "metadata.namespace" {
			cmd.Env = append(cmd.Env, variable.Name+"="+p.namespace)
		}
	}
	p.Process, err = process.StartCommand(dir+".log", cmd)
	return p, err
}

// assignPorts moves each port that the container declares, by the flag whose default it is.
func (p *pod) assignPorts(ctx context.Context) (args []string, err error) {
	flags := map[int32]string{9440: "--health-addr=127.0.0.1:", 8443: "--diagnostics-address=127.0.0.1:", 9443: "--webhook-port="}
	declared := p.template.Spec.Containers[0].Ports
	free, err := plane.FreePorts(ctx, len(declared))
	if err != nil {
		return nil, err
	}
	for i, port := range declared {
		if flags[port.ContainerPort] == "" {
			return nil, fmt.Errorf("no program listens on port %d", port.ContainerPort)
		}
		p.ports[port.Name] = free[i]
		args = append(args, fmt.Sprint(flags[port.ContainerPort], free[i]))
	}
	return args, nil
}

func (n *Node) mountSecret(ctx context.Context, p *pod, volume, dir string) error {
	volumes := p.template.Spec.Volumes
	at := slices.IndexFunc(volumes, func(v corev1.Volume) bool { return v.Name == volume && v.Secret != nil })
	if at < 0 {
		return fmt.Errorf("the volume %s is not a Secret", volume)
	}
	secret, err := n.kube.CoreV1().Secrets(p.namespace).Get(ctx, volumes[at].Secret.SecretName, metav1.GetOptions{})
	if err != nil {
		return err
	}
	for name, content := range secret.Data {
		err = errors.Join(err, os.WriteFile(filepath.Join(dir, name), content, 0o600))
	}
	return err
}

// probe is the container's readiness probe. A Pod that was ready stays so while it runs, however busy the machine.
func (p *pod) probe(ctx context.Context) bool {
	if p.Exited() || p.isReady {
		return !p.Exited()
	}
	get := p.template.Spec.Containers[0].ReadinessProbe.HTTPGet
	ctx, cancel := context.WithTimeout(ctx, time.Second)
	defer cancel()
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, fmt.Sprintf("http://127.0.0.1:%d%s", p.ports[get.Port.String()], get.Path), http.NoBody)
	if err != nil {
		return false
	}
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return false
	}
	response.Body.Close()
	return response.StatusCode == http.StatusOK
}
