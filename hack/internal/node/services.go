package node

import (
	"context"
	"fmt"
	"io"
	"net"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
)

// syncServices listens at the address and first port of each Service that has a selector.
func (n *Node) syncServices(ctx context.Context) error {
	services, err := n.kube.CoreV1().Services(metav1.NamespaceAll).List(ctx, metav1.ListOptions{})
	if err != nil {
		return err
	}
	for uid, listener := range n.listeners {
		if !slices.ContainsFunc(services.Items, func(s corev1.Service) bool { return s.UID == uid }) {
			listener.Close()
			delete(n.listeners, uid)
		}
	}
	for _, service := range services.Items {
		if len(service.Spec.Selector) == 0 || n.listeners[service.UID] != nil {
			continue
		}
		listener, err := new(net.ListenConfig).Listen(ctx, "tcp", fmt.Sprintf("%s:%d", service.Spec.ClusterIP, service.Spec.Ports[0].Port))
		if err != nil {
			return err
		}
		n.listeners[service.UID] = listener
		go func() {
			for client, err := listener.Accept(); err == nil; client, err = listener.Accept() {
				go n.forward(ctx, client, &service)
			}
		}()
	}
	return nil
}

func (n *Node) forward(ctx context.Context, client net.Conn, service *corev1.Service) {
	defer client.Close()
	server, err := new(net.Dialer).DialContext(ctx, "tcp", n.endpointOf(service))
	if err != nil {
		return
	}
	go func() {
		defer server.Close()
		_, _ = io.Copy(server, client) // Either side's end closes both.
	}()
	_, _ = io.Copy(client, server)
}

// endpointOf returns "" if no ready Pod is behind a Service.
func (n *Node) endpointOf(service *corev1.Service) string {
	n.mu.Lock()
	defer n.mu.Unlock()
	for _, pods := range n.pods {
		for _, p := range pods {
			isSelected := p.namespace == service.Namespace && labels.SelectorFromSet(service.Spec.Selector).Matches(labels.Set(p.template.Labels))
			if port := p.ports[service.Spec.Ports[0].TargetPort.String()]; isSelected && p.isReady && port != 0 {
				return fmt.Sprint("127.0.0.1:", port)
			}
		}
	}
	return ""
}
