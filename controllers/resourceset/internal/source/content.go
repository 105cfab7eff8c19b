package source

import (
	"crypto/sha256"
	"fmt"
	"maps"
	"runtime"
	"slices"
	"sync"
	"weak"

	"github.com/tether/tether/internal/manifest"
)

// maxConcurrentParses bounds memory: parsing takes many times the size of the text.
const maxConcurrentParses = 2

var parseSlots = make(chan struct{}, maxConcurrentParses)

// A content is the parsed data of a source. Sources with the same data share one,
// whatever their names and namespaces.
type content struct {
	once   sync.Once
	hash   string
	bundle manifest.Bundle
	err    error
}

type contentDigest [sha256.Size]byte

// contents has each content for as long as some Source refers to it.
var contents = struct {
	sync.Mutex
	byDigest map[contentDigest]weak.Pointer[content]
}{byDigest: map[contentDigest]weak.Pointer[content]{}}

func parse(values map[string][]byte) *content {
	c := contentFor(digestOf(values))
	c.once.Do(func() {
		parseSlots <- struct{}{}
		defer func() { <-parseSlots }()
		c.hash = manifest.Hash(values)
		c.bundle, c.err = manifest.Parse(values)
	})
	return c
}

// digestOf covers the keys and where each value ends, which stock's hash does not.
func digestOf(values map[string][]byte) contentDigest {
	sum := sha256.New()
	for _, key := range slices.Sorted(maps.Keys(values)) {
		fmt.Fprintf(sum, "%q %d\n", key, len(values[key]))
		sum.Write(values[key])
	}
	return contentDigest(sum.Sum(nil))
}

func contentFor(digest contentDigest) *content {
	contents.Lock()
	defer contents.Unlock()
	if existing := contents.byDigest[digest].Value(); existing != nil {
		return existing
	}
	created := &content{}
	contents.byDigest[digest] = weak.Make(created)
	runtime.AddCleanup(created, forgetContent, digest)
	return created
}

func forgetContent(digest contentDigest) {
	contents.Lock()
	defer contents.Unlock()
	// The same data may have been parsed again since the garbage collector ran.
	if contents.byDigest[digest].Value() == nil {
		delete(contents.byDigest, digest)
	}
}
