package e2e

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

func checkCondition(conditions []metav1.Condition, conditionType string, status metav1.ConditionStatus, parts ...string) error {
	c := meta.FindStatusCondition(conditions, conditionType)
	if c == nil || c.Status != status {
		return fmt.Errorf("%s is %v, want %s", conditionType, c, status)
	}
	return mentions(c.Reason+": "+c.Message, parts...)
}

func mentions(text string, parts ...string) error {
	for _, part := range parts {
		if !strings.Contains(text, part) {
			return fmt.Errorf("%q does not mention %q", text, part)
		}
	}
	return nil
}

// gone takes the results of a Get.
func gone(obj metav1.Object, err error) error {
	if apierrors.IsNotFound(err) {
		return nil
	} else if err != nil {
		return err
	}
	return errors.New(obj.GetName() + " still exists")
}

// exists takes the results of a Get.
func exists(_ metav1.Object, err error) error { return err }

func hasFinalizer(obj metav1.Object, finalizer string) error {
	if !slices.Contains(obj.GetFinalizers(), finalizer) {
		return fmt.Errorf("%s has the finalizers %v, without %s", obj.GetName(), obj.GetFinalizers(), finalizer)
	}
	return nil
}
