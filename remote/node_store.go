package remote

import (
	"maps"
	"slices"
	"strings"
	"sync"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/tether/tether/kube"
)

var nodeResource = kube.Resource[*corev1.Node]{
	Kind:          corev1.SchemeGroupVersion.WithKind("Node"),
	Plural:        "nodes",
	ClusterScoped: true,
	Empty:         &corev1.Node{},
	EmptyList:     &corev1.NodeList{},
}

// A nodeStore has the result of one list of a cluster's Nodes, kept up to date by
// the watch events that follow it and by tether's own writes. Its methods return
// the changes that they made, for the caller to announce with no lock held.
type nodeStore struct {
	cluster    kube.Key
	client     *client
	nodeClient *kube.Client[*corev1.Node]

	mu     sync.RWMutex
	byName map[string]*corev1.Node
	// byProviderID has sorted Node names. Its keys are in lower case.
	byProviderID map[string][]string
	// listed is set once the list is complete. Writes wait in earlyWrites until then.
	listed      bool
	earlyWrites []nodeWrite
	// deleted has the Nodes that tether has deleted, until the watch has caught up.
	// An event from before the deletion would otherwise bring one back.
	deleted sets.Set[types.UID]
}

// A nodeWrite is a request that succeeded: the patched Node, or the one that was deleted.
type nodeWrite struct {
	node    *corev1.Node
	deleted bool
}

func newNodeStore(cluster kube.Key, client *client) *nodeStore {
	return &nodeStore{
		cluster:      cluster,
		client:       client,
		nodeClient:   kube.NewClient(client.api, nodeResource),
		byName:       map[string]*corev1.Node{},
		byProviderID: map[string][]string{},
		deleted:      sets.New[types.UID](),
	}
}

func (s *nodeStore) get(name string) *corev1.Node {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return s.byName[name]
}

func (s *nodeStore) list() []*corev1.Node {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return slices.Collect(maps.Values(s.byName))
}

// withProviderID ignores letter case.
func (s *nodeStore) withProviderID(id string) []*corev1.Node {
	s.mu.RLock()
	defer s.mu.RUnlock()
	var nodes []*corev1.Node
	for _, name := range s.byProviderID[strings.ToLower(id)] {
		nodes = append(nodes, s.byName[name])
	}
	return nodes
}

func (s *nodeStore) size() int {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return len(s.byName)
}

// usable is false until the list is complete, and once the client is retired.
func (s *nodeStore) usable() bool {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return s.listed && !s.client.retired()
}

func (s *nodeStore) finishList() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.listed = true
	for _, write := range s.earlyWrites {
		s.write(write)
	}
	s.earlyWrites = nil
}

// observe takes a Node from the list or from a watch event.
func (s *nodeStore) observe(node *corev1.Node) []NodeChange {
	s.mu.Lock()
	defer s.mu.Unlock()
	cached := s.byName[node.Name]
	sameNode := cached != nil && cached.UID == node.UID
	behindOwnPatch := sameNode && kube.NewerVersion(cached.ResourceVersion, node.ResourceVersion)
	// A deletion cannot be undone, so a Node that is not terminating is from before it.
	behindOwnDelete := s.deleted.Has(node.UID) || sameNode && cached.DeletionTimestamp != nil && node.DeletionTimestamp == nil
	if behindOwnPatch || behindOwnDelete {
		return nil
	}
	return s.set(node.Name, node)
}

func (s *nodeStore) observeDeletion(node *corev1.Node) []NodeChange {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.deleted.Delete(node.UID)
	return s.set(node.Name, nil)
}

func (s *nodeStore) applyWrite(write nodeWrite) []NodeChange {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.listed {
		s.earlyWrites = append(s.earlyWrites, write)
		return nil
	}
	return s.write(write)
}

// The methods below need s.mu.

func (s *nodeStore) write(write nodeWrite) []NodeChange {
	node := write.node
	cached := s.byName[node.Name]
	if cached == nil || cached.UID != node.UID {
		return nil // The watch has already shown that this Node is gone.
	}

	switch {
	case write.deleted && len(node.Finalizers) == 0:
		s.deleted.Insert(node.UID)
		return s.set(node.Name, nil)
	case write.deleted && cached.DeletionTimestamp == nil:
		terminating := cached.DeepCopy()
		terminating.DeletionTimestamp = new(metav1.Now())
		return s.set(node.Name, terminating)
	case kube.NewerVersion(node.ResourceVersion, cached.ResourceVersion):
		return s.set(node.Name, node)
	}
	return nil
}

// set stores a Node, or removes the name if node is nil.
func (s *nodeStore) set(name string, node *corev1.Node) []NodeChange {
	old := s.byName[name]
	if old != nil {
		delete(s.byName, name)
		s.unindex(old)
	}
	if node != nil {
		s.byName[name] = node
		s.index(node)
	}
	if old != nil && node != nil && onlyHeartbeatChanged(old, node) {
		return nil
	}

	var changes []NodeChange
	for _, version := range []*corev1.Node{old, node} {
		if version != nil {
			changes = append(changes, NodeChange{Cluster: s.cluster, Name: name, ProviderID: version.Spec.ProviderID})
		}
	}
	return slices.Compact(changes)
}

func (s *nodeStore) index(node *corev1.Node) {
	id := strings.ToLower(node.Spec.ProviderID)
	if id == "" {
		return
	}
	position, _ := slices.BinarySearch(s.byProviderID[id], node.Name)
	s.byProviderID[id] = slices.Insert(s.byProviderID[id], position, node.Name)
}

func (s *nodeStore) unindex(node *corev1.Node) {
	id := strings.ToLower(node.Spec.ProviderID)
	names := slices.DeleteFunc(s.byProviderID[id], func(name string) bool { return name == node.Name })
	if len(names) == 0 {
		delete(s.byProviderID, id)
	} else {
		s.byProviderID[id] = names
	}
}

// onlyHeartbeatChanged compares trimmed Nodes, in which a heartbeat leaves no
// trace but the resourceVersion.
func onlyHeartbeatChanged(old, node *corev1.Node) bool {
	sameVersion := *old
	sameVersion.ResourceVersion = node.ResourceVersion
	return equality.Semantic.DeepEqual(&sameVersion, node)
}

// trimNode drops what no worker reads, above all the images and the managed
// fields. Labels and annotations are kept whole: with some of them only, a merge
// patch that removed the last known one would remove the unknown ones too.
func trimNode(node *corev1.Node) *corev1.Node {
	conditions := slices.Clone(node.Status.Conditions)
	for i := range conditions {
		conditions[i].LastHeartbeatTime = metav1.Time{}
	}
	return &corev1.Node{
		ObjectMeta: metav1.ObjectMeta{
			Name:              node.Name,
			UID:               node.UID,
			ResourceVersion:   node.ResourceVersion,
			CreationTimestamp: node.CreationTimestamp,
			DeletionTimestamp: node.DeletionTimestamp,
			Labels:            node.Labels,
			Annotations:       node.Annotations,
			Finalizers:        node.Finalizers,
		},
		Spec: node.Spec,
		Status: corev1.NodeStatus{
			Conditions:      conditions,
			NodeInfo:        node.Status.NodeInfo,
			VolumesAttached: node.Status.VolumesAttached,
		},
	}
}
