package manifest

import "fmt"

// The limits on one source. They bound the time that it takes to parse, and
// the size of the result.
const (
	// MaxObjects counts the items of Lists too.
	MaxObjects = 2000
	// MaxDocuments counts the parts between --- lines, even if they are empty.
	MaxDocuments = 5000
	// MaxNodes counts every mapping, list, key and scalar, with aliases expanded.
	MaxNodes = 200_000
	// MaxAliasBytes is how much JSON the YAML aliases may add.
	MaxAliasBytes = 4 << 20
	// MaxDecompressedBytes is how much text the compressed values may hold together.
	MaxDecompressedBytes = 8 << 20
)

// The limits on one document. They do not depend on the size of the source.
const (
	// MaxYAMLNodes is lower than MaxNodes, because the YAML libraries take far
	// more memory for a node than the JSON reader does. Documents are parsed one
	// at a time, so this bounds that memory for a source of any size.
	MaxYAMLNodes = 75_000
	// MaxDepth is how deep mappings and lists may be nested.
	MaxDepth = 200
	// MaxKeyLength is the number of characters in a mapping's key, as escaped
	// in JSON. The API server cannot read an apply request with a longer one.
	MaxKeyLength = 1022

	maxListDepth = 8
	// maxKindLength keeps a typed List from copying a huge kind into each item.
	// No real kind is longer, since its lower case must be a DNS label.
	maxKindLength = 63
)

// A limitError says which limit a source has passed.
type limitError string

func (e limitError) Error() string { return string(e) }

var (
	errTooManyObjects   = limitError(fmt.Sprintf("more than the limit of %d objects per source", MaxObjects))
	errTooManyDocuments = limitError(fmt.Sprintf("more than the limit of %d documents per source", MaxDocuments))
	errYAMLTooBig       = limitError(fmt.Sprintf("more than the limit of %d nodes (keys and values) per YAML document; split it, or write it as JSON", MaxYAMLNodes))
	// A directive's prefix is copied into every node that has a tag.
	errTagDirective       = limitError("%TAG directives are not supported")
	errTooManyNodes       = limitError(fmt.Sprintf("more than the limit of %d nodes (keys and values) per source; split the source", MaxNodes))
	errAliasesTooBig      = limitError(fmt.Sprintf("YAML aliases expand to more than the limit of %d MiB per source", MaxAliasBytes>>20))
	errDecompressedTooBig = limitError(fmt.Sprintf("more than the limit of %d MiB per source once it is decompressed; split the source", MaxDecompressedBytes>>20))
	errTooDeep            = limitError(fmt.Sprintf("mappings and lists are nested deeper than the limit of %d levels", MaxDepth))
	errKeyTooLong         = limitError(fmt.Sprintf("a key is longer than the limit of %d characters", MaxKeyLength))
	errNumberTooBig       = limitError("a number is too large for 64 bits; put it in quotes")
)
