package ownerref_test

import (
	"fmt"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/tether/tether/ownerref"
)

func Example() {
	kind := schema.GroupVersionKind{Group: "cluster.x-k8s.io", Version: "v1beta2", Kind: "MachinePool"}
	pool := ownerref.Of(&metav1.ObjectMeta{Namespace: "fleet", Name: "workers", UID: "1"}, kind)
	rival := ownerref.Of(&metav1.ObjectMeta{Namespace: "fleet", Name: "spot", UID: "2"}, kind)
	config := &metav1.ObjectMeta{Namespace: "fleet", Name: "workers-config"}

	fmt.Println(ownerref.SetController(config, pool, ownerref.BlockOwnerDeletion(false)))
	fmt.Println(ownerref.SetOwner(config, pool))
	fmt.Println(ownerref.SetController(config, rival))

	ref, _ := ownerref.Find(config, pool)
	fmt.Println("controller:", *ref.Controller, "blocks:", *ref.BlockOwnerDeletion)
	// Output:
	// true <nil>
	// false <nil>
	// false already controlled by MachinePool workers
	// controller: true blocks: false
}
