//! Hides `LD_AUDIT` from the loader, by giving it another name in place. An empty value would not do:
//! an older loader then still sets up its static TLS as for an auditor.

/// Points at the first two letters of `LD_AUDIT=…` in the environment.
#[derive(Clone, Copy)]
pub struct AuditVariable(pub *mut [u8; 2]);

impl AuditVariable {
    /// # Safety
    /// The entry must be writable.
    pub unsafe fn hide(self) {
        // SAFETY: as the caller says.
        unsafe { self.0.write(*b"NO") }
    }

    /// # Safety
    /// The entry must be writable.
    pub unsafe fn show(self) {
        // SAFETY: as the caller says.
        unsafe { self.0.write(*b"LD") }
    }
}
