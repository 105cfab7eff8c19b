package ownership

import (
	"fmt"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/utils/ptr"

	"github.com/tether/tether/internal/handover"
	"github.com/tether/tether/ownerref"
)

// A Fault is a kind of finding. The values are part of the JSON output.
type Fault string

const (
	missingOwner     Fault = "MissingOwner"
	wrongFlags       Fault = "WrongFlags"
	staleUID         Fault = "StaleUID"
	ownerGone        Fault = "OwnerGone"
	oldVersion       Fault = "OldVersion"
	unservedVersion  Fault = "UnservedVersion"
	droppedVersion   Fault = "DroppedVersion"
	ambiguousOwner   Fault = "AmbiguousOwner"
	missingFinalizer Fault = "MissingFinalizer"
	leftover         Fault = "Leftover"
)

// A Finding is one fault of one object.
type Finding struct {
	Group     string `json:"group"`
	Kind      string `json:"kind"`
	Namespace string `json:"namespace"`
	Name      string `json:"name"`
	Fault     Fault  `json:"fault"`
	// Detail says what is wrong, and Harm what will go wrong.
	Detail string `json:"detail"`
	Harm   string `json:"harm"`
	// Repairable is false if Detail says why not, or if only a person can decide.
	Repairable bool `json:"repairable"`
	// Paused is set if the object, its owner or its Cluster is paused.
	Paused bool `json:"paused"`

	child *node
	// owner is nil unless the repair writes a reference. flags is nil if that keeps its own.
	owner *node
	flags *flags
	// absent is the owner that an OwnerGone finding did not find.
	absent id
}

// An audit is the findings on one child.
type audit struct {
	*graph
	child *node
	// dropped are versions that are to be treated as if they were going away.
	dropped  []schema.GroupVersion
	findings []Finding
	// settled has the owners whose references a rule has judged.
	settled []id
}

func (g *graph) audit(child *node, dropped []schema.GroupVersion) []Finding {
	a := &audit{graph: g, child: child, dropped: dropped}
	a.checkRules()
	for _, ref := range child.OwnerReferences {
		a.checkReference(ref)
	}
	a.checkLinks()
	if finalizer := finalizers[child.kind]; finalizer != "" && child.DeletionTimestamp == nil && !slices.Contains(child.Finalizers, finalizer) {
		a.add(missingFinalizer, "it lacks "+finalizer, "deleting it would skip its clean-up").Repairable = !handover.IsMoving(child)
	}
	if isTopologyPoolPart(child) && metav1.GetControllerOfNoCopy(child) == nil && child.DeletionTimestamp == nil && len(g.naming(child, poolKind)) == 0 {
		a.add(leftover, "a topology made it, and no MachinePool refers to it", "unless its pool is still being made or restored, it stays until its Cluster goes")
	}
	return a.findings
}

func (a *audit) add(fault Fault, detail, harm string) *Finding {
	a.findings = append(a.findings, Finding{
		Group: a.child.kind.Group, Kind: a.child.kind.Kind, Namespace: a.child.Namespace, Name: a.child.Name,
		Fault: fault, Detail: detail, Harm: harm, Paused: a.isHeld(a.child), child: a.child,
	})
	return &a.findings[len(a.findings)-1]
}

// mendWith makes a finding repairable by a reference to owner, if that is safe.
func (a *audit) mendWith(f *Finding, owner *node, wanted *flags) {
	switch {
	case owner.DeletionTimestamp != nil:
		f.Detail += ", but that is being deleted"
	case handover.IsMoving(owner) || handover.IsMoving(a.child):
		f.Detail += ", but clusterctl move is under way"
	default:
		f.Repairable, f.Paused, f.owner, f.flags = true, f.Paused || a.isHeld(owner), owner, wanted
	}
}

const collected = "the garbage collector deletes it, unless it has another owner"

func (a *audit) checkRules() {
	type claim struct {
		owner id
		rule  *rule
	}
	var claims []claim
	var controllers []id
	for i := range rules {
		owners, doubt := rules[i].owners(a.graph, a.child)
		if doubt != "" && metav1.GetControllerOfNoCopy(a.child) == nil {
			a.add(ambiguousOwner, doubt, rules[i].harm)
		}
		for _, owner := range owners {
			if claims = append(claims, claim{owner, &rules[i]}); rules[i].flags.controller {
				controllers = append(controllers, owner)
			}
		}
	}
	for _, c := range claims {
		if !c.rule.flags.controller || len(controllers) == 1 {
			a.checkOwner(c.owner, c.rule)
		} else if c.owner == controllers[0] {
			a.add(ambiguousOwner, fmt.Sprintf("both %s and %s claim it", controllers[0], controllers[1]), "deleting either may delete it")
		}
	}
}

func (a *audit) checkOwner(wanted id, r *rule) {
	owner := a.find(wanted)
	match := ownerref.Owner{Kind: wanted.kind.WithVersion(""), Name: wanted.name}
	ref, referred := ownerref.Find(a.child, match)
	controller := metav1.GetControllerOfNoCopy(a.child)
	var f *Finding
	switch {
	case owner == nil && !referred:
		a.add(missingOwner, fmt.Sprintf("it belongs to %s, which does not exist", wanted), "nothing manages it until that is restored")
		return
	case owner == nil:
		return
	case !referred:
		f = a.add(missingOwner, "it should be owned by "+wanted.String(), r.harm)
	case ref.UID != owner.UID:
		f, a.settled = a.add(staleUID, "it refers to an earlier "+wanted.String(), collected), append(a.settled, owner.id())
	case !r.flags.lenient && (ptr.Deref(ref.Controller, false) != r.flags.controller || ptr.Deref(ref.BlockOwnerDeletion, false) != r.flags.block):
		f = a.add(wrongFlags, fmt.Sprintf("its reference to %s should have controller=%t and blockOwnerDeletion=%t", wanted, r.flags.controller, r.flags.block),
			"adoption or foreground deletion would not treat it as Cluster API expects")
	default:
		return
	}
	if r.flags.controller && controller != nil && !match.Matches(*controller) {
		f.Fault, f.Detail = ambiguousOwner, fmt.Sprintf("%s, but %s/%s controls it", f.Detail, controller.Kind, controller.Name)
		return
	}
	a.mendWith(f, owner, &r.flags)
}

// checkReference judges a reference that is there, whether or not a rule wants it.
func (a *audit) checkReference(ref metav1.OwnerReference) {
	named, version := ownerID(a.child, ref)
	definition, owner := a.versions(named.kind), a.find(named)
	if definition == nil || owner != nil && slices.Contains(a.settled, owner.id()) {
		return
	}
	served, current := slices.Contains(definition.Served(), version), a.versions.current(named.kind).Kind
	var f *Finding
	detail := fmt.Sprintf("it refers to %s at %s", named, ref.APIVersion)
	switch harm := map[bool]string{true: collected, false: "only its unserved apiVersion keeps the garbage collector from deleting it"}[served]; {
	case owner == nil && isSurveyed(definition):
		a.add(ownerGone, fmt.Sprintf("its owner %s does not exist", named), harm).absent = named
		return
	case owner != nil && owner.UID != ref.UID:
		a.add(staleUID, "it refers to an earlier "+named.String()+", and no rule gives it to the present one", harm)
		return
	case !served:
		f = a.add(unservedVersion, detail, "the garbage collector cannot find its owner, so it is never deleted")
	case slices.Contains(a.dropped, named.kind.WithVersion(version).GroupVersion()):
		f = a.add(droppedVersion, detail, "the garbage collector would no longer find its owner, so it would never be deleted")
	case version != current.Version && owner != nil:
		f = a.add(oldVersion, detail, "once that version is no longer served, it is never deleted")
	default:
		return
	}
	if version == current.Version {
		f.Detail += ", which is still the current version"
	} else if owner != nil {
		a.mendWith(f, owner, nil)
	}
}

// checkLinks finds spec references to versions that are gone or going. They may be in a user's files, so they stay.
func (a *audit) checkLinks() {
	for _, l := range a.child.links {
		definition, gv := a.versions(l.to.kind), l.to.kind.WithVersion(l.version).GroupVersion()
		detail := fmt.Sprintf("its spec names %s at %s", l.to, gv)
		switch {
		case l.version == "" || definition == nil:
		case !slices.Contains(definition.Served(), l.version):
			a.add(unservedVersion, detail, "clients that follow the reference as written cannot read it")
		case slices.Contains(a.dropped, gv):
			a.add(droppedVersion, detail, "clients that follow the reference as written could no longer read it")
		}
	}
}
